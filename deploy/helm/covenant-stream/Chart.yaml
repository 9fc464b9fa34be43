apiVersion: v2
name: covenant-stream
description: Workers that enforce data contracts between Kafka topics
type: application
version: 0.1.0
appVersion: "0.1.0"
