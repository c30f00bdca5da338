FROM python:3.12-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/anchorwatch \
    && /opt/anchorwatch/bin/pip install --no-cache-dir -c constraints.txt ".[postgres]"

FROM python:3.12-slim
COPY --from=build /opt/anchorwatch /opt/anchorwatch
# A new volume takes its owner and mode from this folder.
RUN useradd --uid 10001 --user-group --create-home anchorwatch \
    && install -d -o anchorwatch -g anchorwatch -m 0700 /data
ENV PATH=/opt/anchorwatch/bin:$PATH
ENV ANCHORWATCH_DATA_DIR=/data
USER 10001:10001
VOLUME /data
EXPOSE 8788 8789
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8789); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["anchorwatch"]
CMD ["serve", "--listen", "0.0.0.0", "--make-secrets"]
