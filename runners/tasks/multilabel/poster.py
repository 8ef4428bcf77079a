"""What PPDSparse's poster compares."""

METHODS = {
    "fastxml": "FastXML",
    "pfastrexml": "PfastreXML",
    "sleec": "SLEEC",
    "pd-sparse": "PD-Sparse",
    "dismec": "DiSMEC",
    "ppdsparse": "PPDSparse",
}
"""In the poster's order, with its names."""
SLOWEST = "dismec"
TRAINING_TIME, MODEL_SIZE, PREDICTION_TIME = "training_cpu_s", "model_bytes", "prediction_cpu_s_per_row"


def scores_for(multiclass: bool) -> dict[str, str]:
    """The metrics by their headings."""
    return {"Accuracy": "test_accuracy"} if multiclass else {f"P@{k}": f"p_at_{k}" for k in (1, 3, 5)}
