"""The notices that are stored: those of reading the capture, and those of its kernels' limits."""

from inferprof.capture.notices import Notice
from inferprof.views import Views


def capture_notices(views: Views) -> list[Notice]:
    """Warnings first."""
    return views.select(Notice, "FROM merged_notices ORDER BY level DESC, code, message")


def kernel_notices(views: Views) -> list[Notice]:
    return views.select(Notice, "FROM kernel_limit_notices")


def name_notices(views: Views) -> list[Notice]:
    """Finding misnamed kernels takes the modules, so only ROCm's traces are looked through."""
    if not views.value("SELECT true FROM devices WHERE platform = 'amd' LIMIT 1"):
        return []
    from inferprof.analysis.modules.notices import misnamed_notices

    return misnamed_notices(views)
