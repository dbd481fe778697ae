apiVersion: v2
name: tflserve
description: An inference microservice for TensorFlow Lite (LiteRT) models
type: application
version: 0.1.0
appVersion: "0.1.0"
