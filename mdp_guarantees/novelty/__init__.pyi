from .detector import OpenCategoryDetector as OpenCategoryDetector
from .fraction import estimate_alien_fraction as estimate_alien_fraction
from .results import AlarmThreshold as AlarmThreshold
from .results import FractionEstimate as FractionEstimate
from .theorem import certified_recall as certified_recall
from .theorem import sample_size as sample_size
from .thresholds import false_alarm_threshold as false_alarm_threshold
from .thresholds import missed_alarm_threshold as missed_alarm_threshold
