# HAProxy, two call nodes, the speech pool and a TURN relay, on one Linux machine. It needs
# OFFHOOK_API_KEY, OFFHOOK_TURN_SECRET and OFFHOOK_PUBLIC_IP. See docs/scaling.md.
# Media needs thousands of UDP ports, so all use the host's network. Nodes and pool stay on loopback.
name: offhook

x-service: &service
  network_mode: host
  restart: unless-stopped

x-offhook: &offhook
  <<: *service
  build: ..
  volumes: [models:/home/offhook/.cache]

x-node: &node
  <<: *offhook
  stop_grace_period: 4h5m # --max-call-length, and time for tools and end hooks
  depends_on: # and so these stop only after the nodes have drained
    haproxy: {condition: service_started}
    coturn: {condition: service_started}
    pool: {condition: service_healthy}

x-settings: &settings
  OFFHOOK_HOST: 127.0.0.1
  OFFHOOK_API_KEY: ${OFFHOOK_API_KEY:?choose a random key of 32 characters or more}
  OFFHOOK_PUBLIC_IP: ${OFFHOOK_PUBLIC_IP:?give the address at which callers reach this machine}
  OFFHOOK_TURN_URL: turn:${OFFHOOK_PUBLIC_IP}:3478
  OFFHOOK_TURN_SECRET: ${OFFHOOK_TURN_SECRET:?choose a long random secret}
  OFFHOOK_TTS_URL: http://127.0.0.1:8100/v1
  OFFHOOK_TTS_KEY: ${OFFHOOK_API_KEY}
  OFFHOOK_STT_URL: http://127.0.0.1:8100/v1
  OFFHOOK_STT_KEY: ${OFFHOOK_API_KEY}
  OFFHOOK_LLM_URL: ${OFFHOOK_LLM_URL:-} # without it, each node runs the embedded chat model
  OFFHOOK_LLM_MODEL: ${OFFHOOK_LLM_MODEL:-}
  OFFHOOK_LLM_KEY: ${OFFHOOK_LLM_KEY:-}
  OFFHOOK_THREADS: "1"

services:
  haproxy:
    <<: *service
    image: haproxy:2.6
    environment: {OFFHOOK_HOST: 0.0.0.0}
    volumes: [../offhook/cluster/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro]

  n1:
    <<: *node
    command: offhook serve --node n1 --port 8001 --udp-ports 40000-40499
    environment: *settings
    healthcheck: &health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8001/readyz')"]
      interval: 10s
      start_period: 10m

  n2:
    <<: *node
    command: offhook serve --node n2 --port 8002 --udp-ports 40500-40999
    environment: *settings
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8002/readyz')"]

  pool:
    <<: *offhook
    command: deploy/ray.sh serve run deploy/ray.yaml
    init: true
    stop_signal: SIGINT # on which `serve run` shuts down in order
    stop_grace_period: 1m
    shm_size: 1g
    environment:
      OFFHOOK_HOST: 127.0.0.1
      OFFHOOK_API_KEY: ${OFFHOOK_API_KEY}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8100/readyz')"]

  coturn:
    <<: *service
    image: coturn/coturn:4.6
    volumes: [./turnserver.conf:/etc/offhook.conf:ro]
    environment:
      SECRET: ${OFFHOOK_TURN_SECRET}
    entrypoint: # by a file, since every user of the machine can read a command line
      - sh
      - -c
      - |
        umask 077
        { cat /etc/offhook.conf; echo "static-auth-secret=$$SECRET"; } > /tmp/turn.conf
        exec turnserver -c /tmp/turn.conf

volumes:
  models:
