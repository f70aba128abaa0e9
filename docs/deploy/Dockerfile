# Build from the repository root: docker build --file docs/deploy/Dockerfile --tag pawl .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path node --root /usr/local

FROM debian:bookworm-slim
RUN useradd --system --uid 9200 pawl && install --directory --owner pawl --mode 700 /var/lib/pawl
COPY --from=build /usr/local/bin/pawl /usr/local/bin/pawl
USER pawl
ENV PAWL_DATA=/var/lib/pawl
VOLUME /var/lib/pawl
EXPOSE 9200 9300
ENTRYPOINT ["pawl"]
CMD ["node"]
