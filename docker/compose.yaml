# One machine, with everything in one volume. See docs/operator/containers.md.
name: bnode

services:
  server:
    image: bnode:cpu
    build: {context: .., dockerfile: docker/Dockerfile, target: cpu}
    # A new container of the same name knows at once that the old one's workers are gone.
    hostname: bnode
    init: true
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      BNODE_TOKEN: ${BNODE_TOKEN:?set it to a long random text, as from openssl rand -hex 32}
      BNODE_ALLOWED_HOSTS: ${BNODE_ALLOWED_HOSTS:-}
    ports: ["${BNODE_PUBLISH:-127.0.0.1:8000}:8000"]
    volumes: ["home:/var/lib/bnode"]

volumes:
  home:
