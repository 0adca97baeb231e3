# UNTESTED: the project's tests do not build or run this image.
#
#   docker build -f examples/Dockerfile -t tidewright .
FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --workspace \
 && mkdir /out && find target/release -maxdepth 1 -type f -executable -exec cp {} /out \;

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/ /usr/local/bin/
USER nobody
ENTRYPOINT ["tidewright"]
