"""The scorer of Sironi et al.: planes, and stages of trees that each read the last score."""
