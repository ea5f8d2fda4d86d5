# From the project's folder: docker build --file deploy/Dockerfile --tag rowtide .

FROM python:3.11-slim-trixie AS base


FROM base AS build
ARG EXTRAS=mysql,postgres,s3,webdav
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/root/.cache/pip \
    python -m venv /opt/rowtide \
    && /opt/rowtide/bin/pip install --disable-pip-version-check --constraint constraints.txt ".[$EXTRAS]"


FROM base
# curl is for health checks.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl tini \
    && rm -rf /var/lib/apt/lists/*
# A new volume takes the owner and the mode of the folder that it is mounted on.
RUN groupadd --gid 10001 rowtide \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/rowtide --shell /usr/sbin/nologin rowtide \
    && install -d -o rowtide -g rowtide -m 700 /var/lib/rowtide /var/cache/rowtide /srv/archives \
    && install -d -o rowtide -g rowtide -m 700 /srv/catalog /srv/stores \
    && install -d -o rowtide -g rowtide -m 750 /run/rowtide
COPY --from=build /opt/rowtide /opt/rowtide

ENV PATH=/opt/rowtide/bin:$PATH
ENV ROWTIDE_CACHE_DIR=/var/cache/rowtide
ENV ROWTIDE_ADMIN_TOKEN_FILE=/var/lib/rowtide/admin-token
# On Kafka, the default file catalog is kept under this. It cannot be rebuilt.
ENV XDG_DATA_HOME=/srv/catalog
VOLUME /srv/catalog /srv/stores
USER 10001:10001
WORKDIR /var/lib/rowtide
EXPOSE 8470 9470

# tini passes SIGTERM to Rowtide alone, which stops its own children, and reaps any that are orphaned.
ENTRYPOINT ["tini", "--", "rowtide"]
CMD ["serve", "--host=0.0.0.0"]
