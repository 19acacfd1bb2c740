# Gateway, worker, Redis and PostgreSQL on one machine. See docs/deployment.md.
name: petac

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-environment: &environment
  PETAC_CONFIG: /etc/petac/petac.toml
  PETAC_BROKER_URL: redis://:${PASSWORD:?write one to .env, in letters and digits}@redis:6379/0
  PETAC_DATABASE_URL: postgresql://petac:${PASSWORD}@postgres/petac

x-petac: &petac
  <<: *confined
  build:
    context: .
    dockerfile: docker/Dockerfile
  init: true
  stop_grace_period: 30s
  environment: *environment
  volumes:
    - data:/data
    - ${SETTINGS:-./docker}:/etc/petac:ro
  depends_on:
    redis: {condition: service_healthy}
    postgres: {condition: service_healthy}

x-worker: &worker
  <<: *petac
  command: [worker]
  networks: [inside]
  healthcheck:
    test: [CMD, python, /opt/petac/health.py, worker]
    interval: 30s
    timeout: 20s
    start_period: 120s

services:
  gateway:
    <<: *petac
    networks: [inside, outside]
    ports:
      - ${ADDRESS:-127.0.0.1}:8000:8000
      - ${ADDRESS:-127.0.0.1}:11112:11112

  worker:
    <<: *worker
    scale: ${CPU_WORKERS:-1}

  # One for each GPU: copy this service, with the next device id.
  worker-gpu:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      dockerfile: docker/Dockerfile
      args: {EXTRAS: "[gpu]"}
    command: [worker, --device, cuda]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["0"], capabilities: [gpu]}

  # It saves nothing, since the job table is the truth.
  redis:
    <<: *confined
    image: redis:7.2-bookworm
    user: redis
    command: [redis-server, --save, "", --requirepass, "${PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${PASSWORD}
    networks: [inside]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep PONG]
      interval: 5s

  postgres:
    <<: *confined
    image: postgres:15-bookworm
    user: postgres
    environment:
      POSTGRES_USER: petac
      POSTGRES_PASSWORD: ${PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
    networks: [inside]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, petac]
      interval: 5s
      start_period: 60s

  # It has no password, so it is open to this machine only.
  orthanc:
    <<: *confined
    profiles: [demo]
    build: docker/demo
    networks: [outside]
    ports:
      - 127.0.0.1:8042:8042

networks:
  inside:
    internal: true
  outside:
    ipam:
      config:
        - subnet: 172.30.80.0/24

volumes:
  data:
  postgres:
