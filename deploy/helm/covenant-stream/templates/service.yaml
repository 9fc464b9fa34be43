apiVersion: v1
kind: Service
metadata:
  {{- include "covenant.metadata" (list . "" nil) | nindent 2 }}
spec:
  # It is only for finding the workers to scrape, and one that is not ready has the most to tell.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "covenant.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
