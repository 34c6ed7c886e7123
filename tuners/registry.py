"""The tuner registry: name to (class path for `pkgutil.resolve_name`, description)."""

TUNERS: dict[str, tuple[str, str]] = {
    "msoa": ("tuners.msoa:MSOA", "Modified Snake Optimization (the Bi-RNN paper), its cold phase repaired"),
    "so": ("tuners.so:SnakeOptimizer", "Snake Optimizer, which MSOA modifies"),
    "hoa": ("tuners.hoa:HorseHerd", "Horse Herd Optimization (the FastRNN paper)"),
    "sho": ("tuners.sho:SpottedHyena", "Spotted Hyena Optimizer (the FastRNN paper)"),
    "hho": ("tuners.hho:HarrisHawks", "Harris Hawks Optimization"),
    "chhho": ("tuners.hho:ChaoticHawks", "Harris Hawks driven by a quadratic map (the ANFIS paper)"),
    "pso": ("tuners.pso:ParticleSwarm", "Particle swarm with constriction"),
    "gwo": ("tuners.gwo:GreyWolf", "Grey Wolf Optimizer"),
    "nas": ("tuners.random_search:RandomSearch", "Random search (the CGM paper's architecture search)"),
    "tpe": ("tuners.tpe:TPE", "Optuna's tree-structured Parzen estimator"),
}
