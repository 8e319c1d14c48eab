# LocalStack and MinIO in Docker, published on 127.0.0.1 only.
#
# NOT RUN: this file was written without a Docker engine. The tested way to start these servers
# is ./start, which needs no Docker.
#
#   docker compose -f localstack/compose.yaml up
#   export AWS_ACCESS_KEY_ID=asyncret AWS_SECRET_ACCESS_KEY=asyncret-secret AWS_DEFAULT_REGION=us-east-1
#   export AWS_ENDPOINT_URL=http://127.0.0.1:9000    # MinIO; LocalStack is on port 4566
services:
  localstack:
    image: localstack/localstack:4.14.0
    ports:
      - "127.0.0.1:4566:4566"
    environment:
      SERVICES: s3
      DISABLE_EVENTS: "1"
      SKIP_SSL_CERT_DOWNLOAD: "1"

  minio:
    image: minio/minio:RELEASE.2025-01-20T14-49-07Z
    command: server /data
    ports:
      - "127.0.0.1:9000:9000"
    environment:
      MINIO_ROOT_USER: asyncret
      MINIO_ROOT_PASSWORD: asyncret-secret
      MINIO_UPDATE: "off"
      MINIO_BROWSER: "off"
