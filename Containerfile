FROM docker.io/library/python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN python -m venv /opt/tenure && /opt/tenure/bin/pip install --no-cache-dir .

FROM docker.io/library/python:3.12-slim
COPY --from=build /opt/tenure /opt/tenure
ENV PATH=/opt/tenure/bin:$PATH
# A number, so that the kubelet can verify runAsNonRoot. Any other uid works too.
USER 65532:0
ENTRYPOINT ["tenure"]
CMD ["--help"]
