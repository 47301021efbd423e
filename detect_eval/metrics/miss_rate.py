from detect_eval.metrics.benchmarks import RATES, MissRate

__all__ = ["RATES", "MissRate"]
