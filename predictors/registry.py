"""The built-in models: name, import path and description for `morrow list`."""

MODELS: dict[str, tuple[str, str]] = {
    "birnn": ("predictors.models.birnn:BiRNN", "Bidirectional Elman network with a percentage-error loss"),
    "fastrnn": ("predictors.models.fastrnn:FastRNN", "Recurrent network with a trained residual connection"),
    "gan": ("predictors.models.gan:GAN", "LSTM generator of the next bar, trained against an MLP"),
    "cgm": ("predictors.models.cgm:CGM", "Convolution, GRU and MLP branches on technical features"),
    "imf-cgm": ("predictors.models.cgm:ImfCGM", "CGM on the intrinsic mode functions of trailing windows"),
    "tf-imf-cgm": ("predictors.models.cgm:TechnicalImfCGM", "CGM on technical features and mode functions"),
    "anfis": ("predictors.models.anfis:ANFIS", "Eight fuzzy rules on today's open, high and low"),
    "lstm": ("predictors.models.birnn:LSTM", "LSTM with the Bi-RNN's inputs, loss and search space"),
    "bilstm": ("predictors.models.birnn:BiLSTM", "Bidirectional LSTM, likewise"),
    "gru": ("predictors.models.birnn:GRU", "GRU, likewise"),
    "naive": ("predictors.models.baselines:Naive", "Tomorrow's close is today's; joins every run"),
    "drift": ("predictors.models.baselines:Drift", "Each stock's mean return so far"),
    "ridge": ("predictors.models.ridge:RidgeRegression", "Linear regression with shrinkage"),
    "gbm": ("predictors.models.gbm:BoostedTrees", "Gradient-boosted trees"),
    "arima": ("predictors.models.arima:Arima", "ARIMA on each stock's log price"),
    "garch": ("predictors.models.garch:Garch", "Autoregressive mean with a GARCH variance, for each stock"),
    "hmm": ("predictors.models.hmm:Hmm", "Hidden Markov regimes of each stock, filtered forwards"),
}

EXTRAS = {"hmm": "hmmlearn"}
"""The optional library that a model imports. The extra that installs it has the model's name."""

NAIVE, ENSEMBLE = "naive", "ensemble"
UNTUNABLE = (NAIVE, ENSEMBLE)
ALL_PREDICTORS = (
    "birnn-msoa",
    "fastrnn-hoa",
    "fastrnn-sho",
    "gan-sho",
    "cgm-nas",
    "tf-imf-cgm-nas",
    "anfis-chhho",
    "ridge",
)
"""The predictors that `--predictor all` selects."""
