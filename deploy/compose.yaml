# A coordinator and three sites on one machine. docs/deployment.md has the steps.
# OCUFED_DATA is the folder that holds study/ and the sites' folders. OCUFED_USER is its owner.
name: ocufed

x-confined: &confined
  user: ${OCUFED_USER:-1000:1000}
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-coordinator: &coordinator
  <<: *confined
  build: {context: .., dockerfile: deploy/Dockerfile, target: coordinator}

x-site: &site
  <<: *confined
  build: {context: .., dockerfile: deploy/Dockerfile, target: site}
  networks: [federation]
  restart: unless-stopped

services:
  setup:
    <<: *coordinator
    profiles: [setup]
    network_mode: none
    working_dir: /data
    volumes: ["${OCUFED_DATA:?name the folder that holds the sites}:/data"]

  coordinator:
    <<: *coordinator
    networks: [federation, outside]
    restart: on-failure:3
    volumes: ["${OCUFED_DATA}/study:/study"]

  vienna:
    <<: *site
    command: [--site, /sites/vienna]
    volumes: ["${OCUFED_DATA}/vienna:/sites/vienna"]

  moorfields:
    <<: *site
    command: [--site, /sites/moorfields]
    volumes: ["${OCUFED_DATA}/moorfields:/sites/moorfields"]

  southampton:
    <<: *site
    command: [--site, /sites/southampton]
    volumes: ["${OCUFED_DATA}/southampton:/sites/southampton"]

networks:
  federation: {internal: true}  # sites have no way out
  outside: {}                   # for the coordinator to download the pretrained encoder
