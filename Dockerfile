FROM python:3.14-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE NOTICE.md ./
COPY app app
COPY migrations migrations
RUN python -m venv /opt/tonefit \
    && /opt/tonefit/bin/pip install --no-cache-dir --constraint constraints.txt .
# The encoder goes into the image, so that a container starts with no network.
RUN TONEFIT_MODEL_DIR=/opt/tonefit/models /opt/tonefit/bin/tonefit fetch

FROM python:3.14-slim
RUN useradd --uid 10001 --no-create-home tonefit \
    && install --directory --owner tonefit --mode 700 /data
COPY --from=build /opt/tonefit /opt/tonefit
ENV PATH=/opt/tonefit/bin:$PATH \
    TONEFIT_DATA_DIR=/data \
    TONEFIT_MODEL_DIR=/opt/tonefit/models
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["tonefit"]
CMD ["serve", "--host", "0.0.0.0"]
