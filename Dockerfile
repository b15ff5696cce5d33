FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
RUN GOOS=$TARGETOS GOARCH=$TARGETARCH hack/build-static.sh /out/usr/local/bin/fleetgate \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt \
 && install -d /data

FROM scratch
COPY --from=build /out/ /
COPY --from=build --chown=65532:65532 /data /var/lib/fleetgate
ENV PATH=/usr/local/bin XDG_DATA_HOME=/var/lib
USER 65532:65532
EXPOSE 8443
ENTRYPOINT ["fleetgate"]
