# Given after compose.yaml, it runs the server on the CUDA image with every GPU.
services:
  server:
    image: bnode:cuda
    build: {target: cuda}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
