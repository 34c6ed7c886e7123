from .dispatch import to_model_class

__all__ = ["to_model_class"]
