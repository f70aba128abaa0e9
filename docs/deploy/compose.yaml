# Runs three nodes with TLS and authentication, on 127.0.0.1 ports 9200 to 9202.
name: pawl

x-image: &image
  build: { context: ../.., dockerfile: docs/deploy/Dockerfile }

x-node: &node
  <<: *image
  restart: on-failure
  stop_grace_period: 30s
  depends_on: { certs: { condition: service_completed_successfully } }

x-settings: &settings
  PAWL_HTTP: 0.0.0.0:9200
  PAWL_TRANSPORT: 0.0.0.0:9300
  PAWL_INITIAL_CLUSTER: n0=n0:9300,n1=n1:9300,n2=n2:9300
  PAWL_TLS_CA: /certs/ca.crt
  PAWL_ADMIN_PASSWORD: ${PAWL_ADMIN_PASSWORD:?set it to a password for the user admin}

services:
  # Creates the certificates on the first run. The nodes cannot read the CA's private key.
  certs:
    <<: *image
    user: root
    entrypoint: [sh, -c]
    command:
      - test -e /certs/n2.crt || pawl certs --out /certs n0=n0 n1=n1 n2=n2 && chown pawl /certs/n?.key
    volumes: [certs:/certs]

  n0:
    <<: *node
    ports: ["127.0.0.1:9200:9200"]
    volumes: [n0:/var/lib/pawl, certs:/certs:ro]
    environment:
      <<: *settings
      PAWL_NAME: n0
      PAWL_ADVERTISE_HTTP: localhost:9200
      PAWL_ADVERTISE_TRANSPORT: n0:9300
      PAWL_TLS_CERT: /certs/n0.crt
      PAWL_TLS_KEY: /certs/n0.key

  n1:
    <<: *node
    ports: ["127.0.0.1:9201:9200"]
    volumes: [n1:/var/lib/pawl, certs:/certs:ro]
    environment:
      <<: *settings
      PAWL_NAME: n1
      PAWL_ADVERTISE_HTTP: localhost:9201
      PAWL_ADVERTISE_TRANSPORT: n1:9300
      PAWL_TLS_CERT: /certs/n1.crt
      PAWL_TLS_KEY: /certs/n1.key

  n2:
    <<: *node
    ports: ["127.0.0.1:9202:9200"]
    volumes: [n2:/var/lib/pawl, certs:/certs:ro]
    environment:
      <<: *settings
      PAWL_NAME: n2
      PAWL_ADVERTISE_HTTP: localhost:9202
      PAWL_ADVERTISE_TRANSPORT: n2:9300
      PAWL_TLS_CERT: /certs/n2.crt
      PAWL_TLS_KEY: /certs/n2.key

volumes:
  certs:
  n0:
  n1:
  n2:
