"""Market microstructure inferred from bars: tradability, fill prices, liquidity and volatility."""
