# The service on PostgreSQL, with one GPU of this machine. See docs/cluster.md.
name: warpsmith

x-password: &password ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD, here or in a file named .env}

services:
  warpsmith:
    build:
      context: .
      target: service
    image: warpsmith
    command: [warpsmith, service, --host, 0.0.0.0, --port, "8080"]
    environment:
      WARPSMITH_DATABASE_URL: postgresql://warpsmith@database/warpsmith
      PGPASSWORD: *password # not in the URL, where it would need quoting
      # These are passed on if they are set.
      WARPSMITH_HOSTS:
      OPENAI_BASE_URL:
      OPENAI_API_KEY:
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      - home:/var/lib/warpsmith
    depends_on:
      database:
        condition: service_healthy
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:8080/health"]
      start_period: 60s
    restart: unless-stopped
    stop_grace_period: 60s
    init: true # reaps the processes that a killed job leaves
    shm_size: 1gb # Ray's object store does not fit the default
    # Candidates run under Landlock, which needs Linux 6.2 and no privilege.
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Remove this on a machine without an NVIDIA GPU.
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

  database:
    image: postgres:17
    environment:
      POSTGRES_USER: warpsmith
      POSTGRES_PASSWORD: *password
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that makes the first database listens on a socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=warpsmith]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

volumes:
  home:
  database:
