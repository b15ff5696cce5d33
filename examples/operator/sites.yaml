apiVersion: web.example.com/v1
kind: Site
metadata: {name: shop@east}
spec: {page: Hello from east, replicas: 1}
---
apiVersion: web.example.com/v1
kind: Site
metadata: {name: shop@west}
spec: {page: Hello from west, replicas: 2}
