from .tables import StudyResult

__all__ = ["StudyResult"]
