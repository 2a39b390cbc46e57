"""Architectures that neither timm nor torchvision provides.

Their module paths are public: saved models store them, and users pass them to `explain` as layer names.
"""
