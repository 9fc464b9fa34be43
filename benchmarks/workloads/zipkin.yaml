covenant: 1
id: zipkin_spans
version: 1.0.0
owner: tracing@example.com
models:
  spans:
    strict: true
    fields:
      traceId: {type: string, required: true, pattern: '^[0-9a-f]{16,32}$'}
      id: {type: string, required: true, pattern: '^[0-9a-f]{16}$'}
      parentId: {type: string, pattern: '^[0-9a-f]{16}$'}
      name: {type: string}
      kind: {type: string, allowed: [CLIENT, SERVER, PRODUCER, CONSUMER]}
      timestamp: {type: integer, min: 0}
      duration: {type: integer, min: 1}
      debug: {type: boolean}
      shared: {type: boolean}
      localEndpoint: &endpoint
        type: object
        fields:
          serviceName: {type: string}
          ipv4: {type: string, format: ipv4}
          ipv6: {type: string}
          port: {type: integer, min: 0, max: 65535}
      remoteEndpoint: *endpoint
      annotations:
        type: array
        items:
          type: object
          fields:
            timestamp: {type: integer, required: true, min: 0}
            value: {type: string, required: true}
      tags: {type: map, values: {type: string}}
