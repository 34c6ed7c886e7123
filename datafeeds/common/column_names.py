"""Mapping from vendors' column headers to column roles, such as "close" or "volume"."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

# Aliases in priority order. Matching ignores case, accents, punctuation, bracketed units and a final "price".
_RAW_ALIASES = {
    "date": "date dates datetime tradedate tradingdate tradingday dtyyyymmdd observationdate mdate datum "
    "fecha data tarih ngay tanggal 日期 交易日期 年月日 日付 データ日付 날짜 일자 дата timestamp opentime "
    "traddt time gmttime localtime day dt period month quarter year unix windowstart tsevent",
    "time": "time zeit uhrzeit hora heure czas 时间 時間 время",
    "symbol": "symbol ticker symbolisin symboolisin tickerisin codeisin symbool "
    "tscode symbols tickers tic secid coid code stockcode 股票代码 证券代码 代码 "
    "證券代號 股票代號 銘柄コード コード 종목코드 stock instrument security asset ric permno isin name "
    "company tckrsymb",
    "open": "first open opening pxopen openprc erster eroffnung eroeffnung eroffnungskurs abertura apertura "
    "opnpric ouverture ouv otwarcie acilis 开盘价 开盘 開盤價 開盤 始値 시가 откр",
    "high": "high highest pxhigh max hoch tageshoch maxima maximo massimo plushaut haut najwyzszy yuksek "
    "hghpric 最高价 最高價 最高 高値 고가 макс",
    "low": "low lowest pxlow min tief tagestief minima minimo plusbas bas najnizszy dusuk 最低价 最低價 最低 "
    "lwpric 安値 저가 мин",
    "close": "close closing closelast schlusskurs schluss zuletzt fechamento cierre cloture chiusura ultimo "
    "dernier zamkniecie kapanis simdi 收盘价 收盘 收盤價 收盤 終値 종가 цена "
    "clspric prccd prccm pxlast prc dlyprc mthprc price kurs",
    "volume": "volume tickvol tickvolume vol pxvolume sharestraded totaltradedquantity tottrdqty noofshares "
    "ttltrdqnty ttltradgvol noofshrs stuecke stucke volumen wolumen hac 成交量 成交股數 出来高 거래량 объем",
    "adj_close": "adjclose adjustedclose closeadj closeadjusted adjustedclosing adjusted adj",
    "adj_open": "adjopen adjustedopen",
    "adj_high": "adjhigh adjustedhigh",
    "adj_low": "adjlow adjustedlow",
    "previous_close": "prevclose previousclose preclose prvsclsgpric yesterday 前收盘 前收盘价 昨收",
    "dividend": "dividend dividends dividendamount exdividend divcash cashdividend divamt",
    "split": "split splits splitratio splitcoefficient splitfactor",
    "applied_split": "stocksplits",
    "real_move": "realmove",
    **dict.fromkeys(("adj_factor", "factor", "price_multiplier", "price_divisor", "applied_factor"), ""),
    **dict.fromkeys(("return", "delisting_return", "board"), ""),
    "currency": "currency ccy curcdd currencyid currencycode wahrung devise moneda 币种 通貨 pair",
    "last": "last ltp lasttraded",
    "value": "value tradedvalue valuetraded amount turnover tottrdval quotevolume umsatz 成交金额 成交额 "
    "成交金額 売買代金 거래대금",
    "trades": "trades nooftrades numberoftrades tradecount totaltrades transactions 成交笔数 成交筆數",
    "preopen": "preopen preopening preopeningtrades preopenvolume",
    "published": "availabledate available availableat availablefrom published publishedat publicationdate "
    "publisheddate publishdate pubdate releasedate released filingdate filed fileddate announced "
    "announcementdate anndate realtimestart fanndate rdq fillingdate accepteddate noticedate disclosuredate "
    "restateddate revisiondate vintagedate 公告日期 实际公告日期",
    "period_end": "periodend periodending periodenddate fiscaldateending fiscalperiodend quarterend datadate "
    "statdate reportperiod periodofreport 报告期",
    "start": "start startdate from fromdate added dateadded joined entry entrydate begindate periodstart",
    "end": "end enddate to todate thru until",
    "removed": "removed dateremoved left exit exitdate",
    "action": "action change event member inindex",
    "sector": "sector gicssector industry",
    "shares": "shares quantity qty units position aantal anzahl stuckzahl quantite cantidad quantita "
    "quantidade ilosc antal amount",
    "side": "side longshort direction positionside",
    "market_value": "marketvalue currentvalue mktval positionvalue totalvalue value waarde wert kurswert "
    "valeur valor valore wartosc",
    "answer": "answer",
    "forecast_return": "forecastreturn predictedreturn expectedreturn forecast prediction",
    "predictor": "predictor model",
    "ignore": "",
}
# These match whole normalised headers. Unlike an alias, such a header may still name a series or a symbol.
_ROLE_PATTERNS = {
    "price_divisor": r"cfacpr|(dly|mth)cumfacpr|ajex(di|m|q)?",
    "price_multiplier": r"trf[dm]",
    "adj_factor": r".*(adj|cum|[qh]fq|price|restor)[a-z]*(fac|factor|coef|coefficient|multiplier)s?"
    r"|adj(ust|ustment)?ratio|factoradj|.*复权因子|調整係数",
    "factor": r"factor",
    "return": r"(dly|mth|daily|weekly|monthly|simple|log|adj|adjusted|holdingperiod|daytoday)?(tot|total)?"
    r"(ret|return|returns)(index)?(pct|grossdvds|netdvds)?|[dwm]retwd|trt1m"
    r"|pctchg|pctchange|changepct|changepercent|涨跌幅",
    "delisting_return": r"dlret|delret|delistingreturn",
    "board": r"series|sctysrs|board|boardid|boardcode|tradingboard",
}
SIGNED_PRICE_ALIASES = {"prc", "dlyprc", "mthprc"}
"""CRSP headers under which a negative price marks a bid-ask midpoint."""
# If the outer key is among a table's headers, the inner headers take these roles instead.
_CONTEXTUAL_ROLES = {
    "first": {"open": "previous_close", "openint": "trades"},
    "stuecke": {"volumen": "value"},
    "stucke": {"volumen": "value"},
}


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return `name` in lower case, without accents and without non-alphanumeric characters."""
    letters = unicodedata.normalize("NFKD", name).casefold().replace("ı", "i")
    return "".join(filter(str.isalnum, letters))


ROLE_ALIASES = {
    role: [normalize_name(name) for name in names.split()] for role, names in _RAW_ALIASES.items()
}
_ALL_ALIASES = {name for names in ROLE_ALIASES.values() for name in names}


@lru_cache(maxsize=4096)
def match_alias(header: str) -> str:
    """Return the alias in `ROLE_ALIASES` that `header` matches, or "" if there is none."""
    without_units = normalize_name(
        re.sub(r"^\d+[a-z]?\. |[(\[].{0,40}[)\]]| (in|en|em|w) [A-Z]{3}$", "", header)
    )
    variants = (normalize_name(header), without_units, without_units.removesuffix("price"))
    return next((name for name in variants if name in _ALL_ALIASES), "")


@lru_cache(maxsize=4096)
def _match_role_pattern(header: str) -> str:
    """Return the first role in `_ROLE_PATTERNS` that `header` matches, or "" if there is none."""
    name = normalize_name(re.sub(r"[(\[].{0,40}[)\]]", "", header[:80]))
    return next((role for role, pattern in _ROLE_PATTERNS.items() if re.fullmatch(pattern, name)), "")


def parse_column_roles(pairs: Sequence[str]) -> dict[str, str]:
    """Parse the `ROLE=HEADER` strings in `pairs` into a mapping from normalised header to role.

    Raises:
        ValueError: If a role is unknown or a header is empty.
    """
    roles = {}
    for pair in pairs:
        role, _, header = (part.strip() for part in pair.partition("="))
        if role.lower() not in ROLE_ALIASES or not normalize_name(header):
            raise ValueError(
                f"write {pair!r} as ROLE=HEADER, with one of these roles: {', '.join(ROLE_ALIASES)}"
            )
        roles[normalize_name(header)] = role.lower()
    return roles


def find_role_candidates(headers: Sequence[str], role_overrides: Mapping[str, str]) -> dict[str, list[int]]:
    """Return, for each role, the indices of the `headers` that match it, best match first.

    `role_overrides` maps normalised headers to roles and takes precedence over `ROLE_ALIASES`.
    """
    names = [match_alias(header) for header in headers]
    contextual_roles = {
        name: role
        for other in _CONTEXTUAL_ROLES.keys() & names
        for name, role in _CONTEXTUAL_ROLES[other].items()
    }
    candidates: dict[str, list[int]] = {}
    columns_by_alias: dict[str, list[int]] = {}
    for column, header in enumerate(headers):
        if role := role_overrides.get(normalize_name(header)) or contextual_roles.get(normalize_name(header)):
            candidates.setdefault(role, []).append(column)
        else:
            columns_by_alias.setdefault(names[column], []).append(column)
    for role, aliases in ROLE_ALIASES.items():
        if columns := [
            column for name in aliases if name in columns_by_alias for column in columns_by_alias[name]
        ]:
            candidates.setdefault(role, []).extend(columns)
    for column in columns_by_alias.get("", []):
        if role := _match_role_pattern(headers[column]):
            candidates.setdefault(role, []).append(column)
    crypto_volume_columns = [
        column for column in columns_by_alias.get("", []) if headers[column].lower().startswith("volume ")
    ]
    # Crypto exports have base volume and quote volume, such as "Volume BTC" and "Volume USDT".
    for role, column in zip(("volume", "value"), crypto_volume_columns, strict=False):
        candidates.setdefault(role, [column])
    return candidates
