"""An ordinary Backtrader strategy: buy a forecast rise in an uptrend, with a stop-loss and a profit target.

morrow backtest --predictor ridge --strategy examples/my_backtrader_strategy.py:StopLoss
"""

import backtrader as bt


class StopLoss(bt.Strategy):
    params = (("stop", 2.0), ("target", 4.0))  # in average true ranges

    def __init__(self):
        self.trend = {feed: bt.ind.SMA(feed, period=50) for feed in self.datas}
        self.range = {feed: bt.ind.ATR(feed, period=14) for feed in self.datas}
        self.brackets = {}

    def next(self):
        stake = 0.95 * self.broker.getvalue() / len(self.datas)
        for feed in self.datas:
            if not feed.choosable[0] or any(order.alive() for order in self.brackets.get(feed, ())):
                continue
            price = feed.close[0]
            if feed.forecast[0] > 0 and self.trend[feed][0] < price < stake:
                self.brackets[feed] = self.buy_bracket(
                    feed,
                    size=int(stake / price),
                    exectype=bt.Order.Market,
                    stopprice=price - self.p.stop * self.range[feed][0],
                    limitprice=price + self.p.target * self.range[feed][0],
                )
