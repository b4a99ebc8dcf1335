# MLflow with a login, on PostgreSQL and S3. The bucket `aerobust` can hold the result store too.
#
#   export POSTGRES_PASSWORD=... S3_ACCESS_KEY=... S3_SECRET_KEY=... MLFLOW_PASSWORD=... MLFLOW_SESSION_KEY=...
#   docker compose -f ops/compose.yaml up --detach
#
# `openssl rand -hex 24` makes a good value for each. Both ports are on loopback. For a cluster, set LISTEN to this
# machine's private address. Neither speaks TLS, so put a proxy in front on a network that you do not trust.
name: aerobust

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set it}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 3s
      retries: 20

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 gateway asks for keys, so the rest stays on the container's loopback.
    command: server -dir=/data -ip=127.0.0.1 -master.telemetry=false -volume.max=0 -master.volumeSizeLimitMB=1024
      -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    environment: *s3-keys
    volumes: [s3:/data]
    ports: ["${LISTEN:-127.0.0.1}:8333:8333"]

  bucket:
    image: amazon/aws-cli:2.27.0
    restart: on-failure
    depends_on: [s3]
    environment:
      <<: *s3-keys
      AWS_DEFAULT_REGION: us-east-1
      AWS_ENDPOINT_URL: http://s3:8333
    entrypoint: [sh, -c, aws s3api head-bucket --bucket aerobust || aws s3api create-bucket --bucket aerobust]

  mlflow:
    build:
      dockerfile_inline: |
        FROM python:3.12-slim-bookworm
        RUN pip install --no-cache-dir 'mlflow[auth]>=3.19,<4' boto3 psycopg2-binary
        RUN useradd --uid 1000 --create-home mlflow
        USER 1000
        WORKDIR /home/mlflow
    restart: unless-stopped
    depends_on:
      postgres: { condition: service_healthy }
      s3: { condition: service_started }
    command: mlflow server --app-name basic-auth --host 0.0.0.0 --port 5000 --workers 2
      --artifacts-destination s3://aerobust/mlflow
    environment:
      <<: *s3-keys
      AWS_DEFAULT_REGION: us-east-1
      MLFLOW_S3_ENDPOINT_URL: http://s3:8333
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow@postgres/mlflow
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?set it}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SESSION_KEY:?set it}
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes: [logins:/home/mlflow]
    ports: ["${LISTEN:-127.0.0.1}:5000:5000"]

volumes:
  logins:
  postgres:
  s3:
