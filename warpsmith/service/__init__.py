"""The job queue's runner, the scheduler, the HTTP API and the dashboard."""
