from .birnn import GRU, LSTM, BiLSTM

__all__ = ["GRU", "LSTM", "BiLSTM"]
