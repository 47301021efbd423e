from detect_eval.metrics.benchmarks import OptimalLRP, optimal_lrp

__all__ = ["OptimalLRP", "optimal_lrp"]
