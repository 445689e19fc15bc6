from .design import Design as Design
from .design import open_design as open_design
from .directions import direction as direction
from .directions import random_balance as random_balance
from .errors import InputError as InputError
from .errors import Status as Status
from .hits import Screen as Screen
from .marginal import scores as scores
from .marginal import screen as screen
from .paths.lasso import lasso_path as lasso_path
from .paths.results import LinearFit as LinearFit
from .paths.results import Path as Path
from .paths.ridge import ridge_path as ridge_path
from .paths.validation import CrossValidation as CrossValidation
from .paths.validation import lasso_cv as lasso_cv
from .prepared import prepare as prepare

__version__: str
