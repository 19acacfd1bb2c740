"""The engines that run an ONNX file: OpenVINO on the CPU, onnxruntime on an NVIDIA GPU."""
