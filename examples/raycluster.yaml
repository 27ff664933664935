# A Ray cluster for warpsmith, for the KubeRay operator. See docs/cluster.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: warpsmith
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token # KubeRay keeps it in the Secret `warpsmith`, under `auth_token`
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # so that nothing is timed here
    template:
      spec:
        automountServiceAccountToken: false
        containers:
          - name: ray-head
            image: registry.example.com/warpsmith
            ports:
              - { name: gcs-server, containerPort: 6379 }
              - { name: client, containerPort: 10001 }
            resources:
              limits: { cpu: "4", memory: 16Gi }
  workerGroupSpecs:
    # One group for each kind of GPU.
    - groupName: gpu
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          automountServiceAccountToken: false
          containers:
            - name: ray-worker
              image: registry.example.com/warpsmith
              env:
                # Ray's monitor would kill the judge for a candidate's appetite.
                - { name: RAY_memory_monitor_refresh_ms, value: "0" }
              resources:
                limits: { cpu: "16", memory: 128Gi, nvidia.com/gpu: "1" }
