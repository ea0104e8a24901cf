"""An agent host that passes every host check, with a defect for each. It follows the driver contract."""
