# One image for the gateway and the workers. With --build-arg EXTRAS='[gpu]' it also holds the CUDA libraries.
FROM python:3.11-slim-bookworm AS build
ARG EXTRAS=""
WORKDIR /src
COPY . .
RUN python -m venv /opt/petac \
    && /opt/petac/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS}"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home petac \
    && install --directory --owner petac --group petac --mode 700 /data
COPY --from=build /opt/petac /opt/petac
COPY docker/health.py /opt/petac/health.py
ENV PATH="/opt/petac/bin:${PATH}" PETAC_DATA_DIR=/data PETAC_HOST=0.0.0.0
USER 10001
VOLUME /data
EXPOSE 8000 11112
HEALTHCHECK --interval=30s --timeout=20s --start-period=60s CMD ["python", "/opt/petac/health.py", "gateway"]
ENTRYPOINT ["petac"]
CMD ["serve"]
