# The build stage that turns the embedder into int8 ONNX. None of this enters the image.
channels: [conda-forge]
dependencies:
  - python=3.12
  - pytorch-cpu=2.10
  - sentence-transformers=5.3
  - transformers=4.57
  - onnx=1.21
  - onnxruntime=1.24
