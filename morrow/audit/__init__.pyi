from .lookahead import audit_plan

__all__ = ["audit_plan"]
