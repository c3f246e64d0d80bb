"""Model predictive control of the ignited catalytic rod, with a Volterra model of it.

The controller sees only the temperature at the centre. The rod's coolant is 0.3 warmer than the
controller asks for, which it doesn't know, and corrects for by comparing model and measurement.
"""

import numpy as np
from scipy.optimize import lsq_linear

import fieldfit as ff

CENTRE, HORIZON = 31, 12
LOWEST, HIGHEST = -1.0, 2.0
SMOOTHNESS = 0.05
DISTURBANCE = 0.3


def improved(stepper, state, plan, last, wanted):
    """One Gauss-Newton step towards the inputs that best give the `wanted` temperatures."""
    outputs, jacobian = stepper.predict(state, plan)
    slopes = jacobian[:, 0, :, 0]
    moves = SMOOTHNESS * (np.eye(HORIZON) - np.eye(HORIZON, k=-1))
    matrix = np.vstack([slopes, moves])
    right = np.r_[wanted - outputs[:, 0] + slopes @ plan, SMOOTHNESS * last, np.zeros(HORIZON - 1)]
    return lsq_linear(matrix, right, (LOWEST, HIGHEST), method="bvls").x


def main():
    """Return the set points, the temperatures at the centre and the inputs, for each sample."""
    excitation = ff.systems.steps(2000, LOWEST, HIGHEST, rng=0)
    record = ff.systems.catalytic_rod(excitation, start="ignited")
    model = ff.fit(record, ff.Volterra(order=2), inputs="u")
    stepper = ff.control.Stepper(model, outputs=[CENTRE])

    # The rod carries on from the end of the experiment, as the model does.
    rod, state, last = ff.systems.CatalyticRod(), stepper.start(), excitation[-1]
    field = rod.step(record["temperature"].values[-1], last)
    set_points = np.repeat([14.0, 15.5, 13.8, 14.8], 60)
    plan, bias, log = np.full(HORIZON, last), 0.0, []
    for wanted in set_points:
        plan = improved(stepper, state, np.append(plan[1:], plan[-1]), last, wanted - bias)
        last = plan[0]
        step = stepper.step(state, last)
        state, bias = step.state, field[CENTRE] - step.outputs[0]
        log.append((wanted, field[CENTRE], last))
        field = rod.step(field, last + DISTURBANCE)

    print("set point   reached   coolant")
    for wanted, reached, coolant in log[59::60]:
        print(f"{wanted:9.3f} {reached:9.3f} {coolant:9.3f}")
    return np.array(log).T


if __name__ == "__main__":
    main()
