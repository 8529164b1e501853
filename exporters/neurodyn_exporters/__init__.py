"""The float side of neurodyn: networks, snnTorch capture, NIR, ONNX and the float simulator."""
