"""Pretrained models through thinnet's commands and its peers, judged in stock ONNX Runtime."""
