# GRADWIRE_API_KEY=... docker compose -f docker/compose.yaml up --build         on the CPU
# GRADWIRE_API_KEY=... docker compose -f docker/compose.yaml up --build gpu     on the GPUs
name: gradwire

x-server: &server
  environment:
    GRADWIRE_API_KEY: ${GRADWIRE_API_KEY:?set GRADWIRE_API_KEY to the key that clients will send}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 100s # Above --drain + --deadline + --io-timeout.

services:
  cpu:
    <<: *server
    image: gradwire:cpu
    build: { context: .., dockerfile: docker/Dockerfile, target: cpu }
    command: [serve, --store-dir=/var/lib/gradwire]
    volumes: ["cpu-store:/var/lib/gradwire"]
    ports: ["127.0.0.1:8000:8000"]

  gpu:
    <<: *server
    profiles: [gpu]
    image: gradwire:cuda
    build: { context: .., dockerfile: docker/Dockerfile, target: cuda }
    command: [serve, --require-gpu, --store-dir=/var/lib/gradwire]
    volumes: ["gpu-store:/var/lib/gradwire"]
    # A port of its own, since `--profile gpu` starts both services.
    ports: ["127.0.0.1:8001:8000"]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

# One server owns a store.
volumes:
  cpu-store:
  gpu-store:
