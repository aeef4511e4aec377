FROM python:3.14-slim-trixie AS base

FROM base AS build
# Add `train` for the trainer. TensorFlow is several times the size of all the rest.
ARG EXTRAS=avro,faust,protobuf,registry,s3,sql
COPY . /source
RUN python -m venv /opt/fifojoin \
 && /opt/fifojoin/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]"

FROM base
# A new volume takes the owner of the folder that it covers.
RUN useradd --uid 10001 --create-home fifojoin \
 && install -d -o fifojoin -g fifojoin /data /data/state /data/out /data/model
COPY --from=build /opt/fifojoin /opt/fifojoin
ENV PATH=/opt/fifojoin/bin:$PATH
USER 10001
WORKDIR /data
EXPOSE 9464
CMD ["fifojoin", "run", "job.toml"]
