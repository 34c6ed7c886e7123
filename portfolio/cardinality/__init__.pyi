from .refinement import Allocation, refine_allocation

__all__ = ["Allocation", "refine_allocation"]
