"""The base station, its estimators, and the analysis behind them."""
