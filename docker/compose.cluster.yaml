# The server with PostgreSQL, S3 and Ray. See docs/operator/containers.md.
name: bnode-cluster

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set it to a random text, as from openssl rand -hex 16}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it to a long random text, as from openssl rand -hex 32}

x-stores: &stores
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  BNODE_STORE_URL: s3://bnode/draws
  BNODE_DATABASE_URL: postgresql://bnode@postgres/bnode
  # Not in the URL, where it would have to be percent-encoded.
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it to a long random text, as from openssl rand -hex 32}

x-ray: &ray
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a long random text, as from openssl rand -hex 32}
  RAY_USAGE_STATS_ENABLED: "0"
  RAY_USAGE_STATS_REPORT_URL: http://127.0.0.1:9

x-bnode: &bnode
  build: {context: .., dockerfile: docker/Dockerfile, target: cpu}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [inside, outside]
  volumes: ["home:/var/lib/bnode"]

services:
  server:
    <<: *bnode
    environment:
      <<: [*stores, *ray]
      BNODE_TOKEN: ${BNODE_TOKEN:?set it to a long random text, as from openssl rand -hex 32}
      BNODE_ALLOWED_HOSTS: ${BNODE_ALLOWED_HOSTS:-}
      BNODE_RAY_ADDRESS: http://ray-head:8265
    ports: ["${BNODE_PUBLISH:-127.0.0.1:8000}:8000"]
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}
      ray-head: {condition: service_healthy}
      ray-node: {condition: service_started}

  # It runs no jobs, and has no route out: a head would ask cloud metadata addresses at its start.
  ray-head:
    <<: *bnode
    command: ray start --block --head --dashboard-host=0.0.0.0 --num-cpus=0 --object-store-memory=100000000
    environment: *ray
    networks: [inside]
    configs: [{source: no-cloud, target: /home/bnode/ray_bootstrap_config.yaml}]
    shm_size: 256m
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8265))"]
      interval: 5s
      start_period: 60s

  ray-node:
    <<: *bnode
    command: ray start --block --address=ray-head:6379 --object-store-memory=100000000
    environment:
      <<: [*stores, *ray]
    shm_size: 256m
    healthcheck: {disable: true}
    depends_on:
      ray-head: {condition: service_healthy}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment: {POSTGRES_USER: bnode, POSTGRES_PASSWORD: *password}
    networks: [inside]
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=bnode]
      interval: 5s
      start_period: 60s

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port asks for the keys, so the master, volume and filer stay on loopback.
    command: >-
      server -s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
      -master.telemetry=false -master.peers=none -master.volumePreallocate=false
    environment: *s3-keys
    networks: [inside]
    volumes: ["store:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 60s

  # The server wants a bucket that exists, and SeaweedFS makes one at the first write to it.
  bucket:
    <<: *bnode
    command:
      - python
      - -c
      - from bnode.posterior.stores import open_store; open_store('s3://bnode').write('made', b'1')
    restart: on-failure:5
    environment: *stores
    networks: [inside]
    healthcheck: {disable: true}
    depends_on:
      s3: {condition: service_healthy}

configs:
  no-cloud:
    content: "provider: {type: local}"

networks:
  inside: {internal: true}
  # For the published port, and for fetching built-in data sets.
  outside:

volumes:
  home:
  database:
  store:
