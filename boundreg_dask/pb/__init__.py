"""The scorer of Martin, Fowlkes and Malik: Pb's cues and classifiers."""
