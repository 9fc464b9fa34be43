class Proof:
    pass


class Prover:
    def __init__(self, model):
        pass

    def prove_lines(self, run):
        return None

    def prove_payloads(self, run):
        return None
