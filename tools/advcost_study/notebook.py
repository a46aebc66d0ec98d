"""What most of the study's notebooks import from this package."""

from advcost_study.analysis.outcomes import Outcome, stack_means
from advcost_study.analysis.resampling import resample_supports
from advcost_study.errors import UserError
from advcost_study.report import names, plots
from advcost_study.report.study_page import StudyPage
from advcost_study.report.tables import tidy_outcomes

__all__ = [
    "Outcome",
    "StudyPage",
    "UserError",
    "names",
    "plots",
    "resample_supports",
    "stack_means",
    "tidy_outcomes",
]
