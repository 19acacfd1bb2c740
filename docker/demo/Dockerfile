# Debian's Orthanc, the one that the tests run.
FROM debian:bookworm-slim
# Debian keeps only its latest security update of a package, so a pinned version would soon be gone.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl orthanc \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 10001 /data
COPY orthanc.json route.lua /etc/orthanc/
USER 10001
ENV LC_ALL=C.UTF-8
HEALTHCHECK CMD ["curl", "--fail", "--silent", "http://127.0.0.1:8042/system"]
CMD ["/usr/sbin/Orthanc", "/etc/orthanc/orthanc.json"]
